import sys

from mpsx._cli import main

sys.exit(main())
