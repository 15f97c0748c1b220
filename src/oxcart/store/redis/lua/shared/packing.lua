-- Builds a reply around values that are packed already, without unpacking them.

local EMPTY_MAP = '\128'

local function packed_array(items)
  return struct.pack('>BI4', 0xdd, #items) .. table.concat(items)
end

local function packed_map(names_and_values)
  return struct.pack('>BI4', 0xdf, #names_and_values / 2) .. table.concat(names_and_values)
end

-- `packed` is a map of 1 to 14 fields, whose first byte counts them.
local function with_field(packed, name, value)
  return string.char(packed:byte(1) + 1) .. packed:sub(2) .. pack(name) .. value
end

local function packed_claims(ids, records, extras)
  return packed_map({
    pack('ids'), pack(ids),
    pack('records'), packed_array(records),
    pack('extras'), packed_map(extras),
  })
end
