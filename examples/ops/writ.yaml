# Merge this file into $WRIT_HOME/writ.yaml, with your own SSH host key (ssh-keyscan -t ed25519 HOST), then:
#   writ up && writ secret set deploy-key < ~/.ssh/deploy
targets:
  web-1:
    ssh: deploy@web-1.example.com
    key: "${secret:deploy-key}"
    hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
    reads: [systemctl --user is-active web]
  web:
    origin: https://web-1.example.com
