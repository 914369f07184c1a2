import { WritError } from '../shared/errors.js';

// What `#local-folder` resolves to outside Node, so that the SDK can be bundled for any runtime that has `fetch`.

function needsNode(): never {
  throw new WritError(
    'feature_unavailable',
    'Copying a local folder needs Node. Use files.writeMany and files.readBytes instead.',
  );
}

export { needsNode as downloadFolder, needsNode as uploadFolder };
