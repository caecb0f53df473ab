"""`python -m dynamic_fusion.cli`."""

from dynamic_fusion.cli import main

main()
