#!/usr/bin/env python
from fleetwarden.cli import main

if __name__ == "__main__":
    main()
