"""The checks for undefined behaviour, one file for each rule. Start at `check_module`."""
