# Merge it into $WRIT_HOME/writ.yaml, then give it postgres://user:password@host/database:
#   writ up && writ secret set warehouse-url
targets:
  warehouse: { postgres: "${secret:warehouse-url}" }
