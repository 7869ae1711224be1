"""What a stand-in runs on, and the folder that holds it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_args

import pydantic
import transformers

import nnhal
from nnhal import files
from nnhal_transformers.folder import SETTINGS, is_saved

Part = Literal["encoder", "cross_attention", "decoder"]


class Settings(pydantic.BaseModel):
    """What tracing has found out about the model."""

    model_config = pydantic.ConfigDict(extra="forbid")

    version: Literal[1] = 1
    parts: list[Part] = []
    # The names of transformers' classes, and where the model came from.
    architecture: str
    encoder_result: str = ""
    source: str = ""
    # The most tokens that the decoder, and the encoder, can take.
    longest: pydantic.PositiveInt | None = None
    longest_source: pydantic.PositiveInt | None = None
    # The decoder takes one token at a time, and its state cannot be rewound.
    recurrent: bool = False
    # The decoder reads the cache's length as a size, so the capacity must equal it.
    exact: bool = False
    # Whether padding counts for no position, where the caller gives no positions.
    padding_has_no_position: bool = False


@dataclass
class Parts:
    architecture: Any
    config: Any
    generation_config: Any
    settings: Settings
    models: dict[Part, nnhal.CompiledModel]

    def save(self, folder: Path, prepared: bool) -> None:
        if (folder / "config.json").exists() and not is_saved(folder):
            raise nnhal.InvalidArgumentError(f"{folder} holds another model; name another folder")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise nnhal.InvalidArgumentError(f"cannot make {folder}: {error.strerror}") from None
        # Until the last write, the folder does not pass for a model that is half old and half new.
        files.write(folder / SETTINGS, "")
        for name, model in self.models.items():
            model.save(folder / f"{name}.nnhal", prepared)
        files.write(folder / "config.json", self.config.to_json_string())
        if self.generation_config:
            files.write(folder / "generation_config.json", self.generation_config.to_json_string())
        settings = self.settings.model_copy(update={"parts": list(self.models)})
        files.write(folder / SETTINGS, settings.model_dump_json(indent=2))

    @classmethod
    def load(cls, path: str | os.PathLike[str], options: nnhal.Options | None) -> Self:
        folder = Path(path)
        try:
            settings = Settings.model_validate_json((folder / SETTINGS).read_text("utf-8-sig"))
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            config.name_or_path = settings.source
            generation = None
            if "decoder" in settings.parts:
                generation = transformers.GenerationConfig.from_pretrained(folder)
        except (OSError, ValueError, TypeError) as error:
            raise nnhal.InvalidModelError(
                f"{folder} is not a whole folder from a stand-in's `save`: {error!s:.400}"
            ) from error
        if settings.parts not in (["encoder"], ["decoder"], list(get_args(Part))):
            raise nnhal.InvalidModelError(f"{folder}: a model has no parts {settings.parts}")
        found: Any = getattr(transformers, settings.architecture, None)
        if transformers.PreTrainedModel not in getattr(found, "__mro__", ()):
            raise nnhal.UnsupportedError(
                f"transformers {transformers.__version__} has no model {settings.architecture!r}"
            )
        if not isinstance(config, found.config_class):
            raise nnhal.InvalidModelError(f"{folder}: config.json is not for {found.__name__}")
        models = {
            name: nnhal.compile(folder / f"{name}.nnhal", options=options)
            for name in settings.parts
        }
        return cls(found, config, generation, settings, models)
