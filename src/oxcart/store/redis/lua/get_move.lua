#!lua flags=no-writes
-- GetMove -> Move or nil

return call('HGET', root, 'move') or pack(nil)
