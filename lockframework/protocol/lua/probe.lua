-- Tests a subscription in the two ways in which a hand-off depends on it.
-- KEYS: Those of a lock that uses the channel. They only route the script.
-- ARGV: The channel, and a message to publish on it.
-- Reply: The number of subscribers that scripts can see, or -1 if a command is denied.
local channel, published, subscribers = ARGV[1], nil, nil
if string.sub(channel, -19, -19) == '}' then -- Only a sharded channel has a slot tag.
  published = redis.pcall('SPUBLISH', channel, ARGV[2])
  subscribers = redis.pcall('PUBSUB', 'SHARDNUMSUB', channel)
else
  published = redis.pcall('PUBLISH', channel, ARGV[2])
  subscribers = redis.pcall('PUBSUB', 'NUMSUB', channel)
end
if type(published) == 'table' then
  return -1
end
-- If only PUBSUB is denied, a hand-off treats every channel as subscribed.
return subscribers[2] or 1
