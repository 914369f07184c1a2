# Merge this file into $WRIT_HOME/writ.yaml, then set the secret to postgres://user:password@host/database:
#   writ up && writ secret set warehouse-url
targets:
  warehouse: { postgres: "${secret:warehouse-url}" }
