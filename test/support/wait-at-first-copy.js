// For `node --import`. Before the program's first copyFileSync, this prints a line and waits for stdin to end.

import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';

const { copyFileSync } = fs;
let hasWaited = false;

fs.copyFileSync = (...args) => {
  if (!hasWaited) {
    hasWaited = true;
    fs.writeSync(1, 'waiting\n');
    fs.readFileSync(0);
  }
  return copyFileSync(...args);
};
syncBuiltinESMExports();
