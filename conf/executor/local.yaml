name: local  # processes on this machine
address: null
