import numpy as np

import nnhal
from tests.c_api.binding import Model, check, lib


def test_instances_have_seeds_of_their_own_unless_one_is_set(tmp_path):
    b = nnhal.Builder()
    b.output("y", b.random().words(4))
    compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"], seed=2**63 + 1))
    compiled.save(path := tmp_path / "words.nnhal")
    with Model(path) as model:
        assert not np.array_equal(*(model.call()() for _ in range(2)))
    with Model(path, seed=2**63 + 1) as model:
        instance = model.instance()
        call, wanted = model.call(instance), [compiled(), compiled()]
        np.testing.assert_array_equal([call()[0], call()[0]], wanted)
        check(lib.nnhal_instance_reset(instance))
        np.testing.assert_array_equal(call()[0], wanted[0])
