"""Tables in MySQL or MariaDB."""
