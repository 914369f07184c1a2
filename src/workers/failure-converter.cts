// Temporal loads this file with `require`. Without this converter, error messages in encrypted histories would stay
// readable.

import common = require('@temporalio/common');

export = { failureConverter: new common.DefaultFailureConverter({ encodeCommonAttributes: true }) };
