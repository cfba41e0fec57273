# Only the Redis host is required. The other values shown are the defaults.
# docs/configuration.md describes every key.
spring:
  data:
    redis:                           # spring.redis and a top-level redis are also accepted
      host: ${REDIS_HOST:localhost}  # the environment variable, or the default after the colon
      port: 6379
      database: 0
      password: ${REDIS_PASSWORD:}   # a blank value means no password
      timeout: 5000                  # as in Spring, a number without a unit is milliseconds
      jedis:
        pool:
          max-active: 50             # maximum number of connections; -1 for no limit
          max-wait: 5000             # timeout for a free connection; -1 for no limit

      # ssl:
      #   enabled: true
      #   ca-file: /etc/redis/ca.pem
      #   server-name: cache.example.com  # the name to verify, if it differs from the host
      # sentinel:
      #   master: mymaster
      #   nodes: sentinel-1:26379,sentinel-2:26379,sentinel-3:26379
      # cluster:
      #   nodes: redis-1:6379,redis-2:6379,redis-3:6379

lock:                                # durations in this section require a unit
  prefix: "lock:"                    # a lock's Redis key is the prefix followed by the lock name
  ttl: 30s                           # how long a crashed holder can block other clients
  wait: 60s                          # timeout of an acquire call, or "forever"

  # policies:                        # defaults by lock name pattern; call arguments override them
  #   "order:*": {ttl: 10s, wait: 3s}
  #   "report:*": {wait: 0s, max-hold: 15m}
