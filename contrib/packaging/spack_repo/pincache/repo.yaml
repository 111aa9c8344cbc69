repo:
  namespace: pincache
  api: v2.0
