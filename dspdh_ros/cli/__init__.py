"""The `dspdh` command. A subcommand imports its machinery only when it runs."""
