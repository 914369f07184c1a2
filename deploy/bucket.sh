#!/bin/sh
# Creates the bucket at $BUCKET_URL unless it exists.
set -eu

# Pass the credentials on stdin, so that `ps` does not show them.
request() {
  echo "user = $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" |
    curl --config - --fail --silent --output /dev/null --max-time 30 --retry 5 \
      --aws-sigv4 aws:amz:us-east-1:s3 --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@" "$BUCKET_URL"
}

request --head || request --show-error --request PUT
