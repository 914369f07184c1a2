// Temporal loads this with `require`. Without it, a codec would leave the text of errors readable.

import common = require('@temporalio/common');

export = { failureConverter: new common.DefaultFailureConverter({ encodeCommonAttributes: true }) };
