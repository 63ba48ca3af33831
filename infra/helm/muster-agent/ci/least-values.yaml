# What `muster backends add` prints.
backend: us-east
gateway: https://gateway.example.com:443
tokenSecret: muster-agent
