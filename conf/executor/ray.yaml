# A Ray cluster whose nodes share the data and the cache. Needs the extra `ray`.
name: ray
address: null  # HOST:PORT of the cluster to join; null starts a private Ray on this machine
