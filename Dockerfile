FROM node:22.23.2-bookworm-slim AS base
WORKDIR /opt/writ

FROM base AS build
COPY package.json package-lock.json .npmrc ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts/build.js scripts/
COPY src src
RUN node scripts/build.js && npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM base
# A sandbox runs the programs of this image, so add here what workloads need.
RUN apt-get update \
  && apt-get install -y --no-install-recommends \
    bubblewrap ca-certificates curl git nftables procps python3 python3-pip python3-venv util-linux \
  && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/writ/node_modules node_modules
COPY --from=build /opt/writ/dist dist
COPY package.json ./
COPY examples examples
# A new volume takes the owner and mode of the folder that it covers.
RUN chmod -R a+rX package.json dist examples \
  && ln -s /opt/writ/dist/cli/main.js /usr/local/bin/writ \
  && install -d -o node -g node -m 0700 /var/lib/writ /var/lib/writ-keys /var/lib/writ-audit-key
ENV WRIT_HOME=/var/lib/writ
# The user `node`, by number, since Kubernetes cannot tell from a name that it is not root.
USER 1000:1000
ENTRYPOINT ["writ"]
CMD ["--help"]
