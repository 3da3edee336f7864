exclude: []  # names, IDs or glob patterns of graphs to keep out of training; they are still scored
skip_bad: false  # go on without unreadable train and valid files; never skips a test file
