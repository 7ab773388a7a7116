samesum_part(client SOURCES client.cc PUBLIC samesum_formats PRIVATE samesum_rpc)
