#!lua flags=allow-oom
-- Marks a new store with its format, and returns the format that the store has.

call('HSETNX', root, 'format', FORMAT)
return pack(tonumber(call('HGET', root, 'format')))
