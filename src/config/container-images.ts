import { imageReference } from '../request/environment.js';

/** The settings for images that Docker and Kubernetes share. */
export const containerImages = {
  image: imageReference.default('node:22-bookworm'),
  helperImage: imageReference.default('busybox:1.37-musl'),
  relayImage: imageReference.default('node:22-bookworm-slim'),
};
