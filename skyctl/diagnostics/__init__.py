"""What helps to find a fault: the debug log and files of tracebacks, both with secrets masked."""
