// Every action type, one line each. The exported name is the `actionType`, and also the name of the folder
// that holds the type's declaration (action.ts) and its implementation (channel.ts).

export { browser } from './browser/action.js';
export { code } from './code/action.js';
export { desktop } from './desktop/action.js';
export { environmentAction as environment } from './environment/action.js';
export { files } from './files/action.js';
export { http } from './http/action.js';
export { mcp } from './mcp/action.js';
export { person } from './person/action.js';
export { processAction as process } from './process/action.js';
export { shell } from './shell/action.js';
export { sql } from './sql/action.js';
export { ssh } from './ssh/action.js';
export { tcp } from './tcp/action.js';
export { template } from './template/action.js';
export { verify } from './verify/action.js';
