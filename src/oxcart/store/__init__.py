"""Where jobs are kept. This package is the only code that knows SQL or Lua."""
