"""What every layer leans on: checks on input, seeds, threads and processes."""
