import sys

from nnhal.cli.main import main

sys.exit(main())
