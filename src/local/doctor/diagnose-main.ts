// Prints the findings as JSON, for a `writ doctor` that runs it in a systemd scope.
// usage: node diagnose-main.js HOME

import { locateHome } from '../../config/home.js';
import { diagnose } from './diagnose.js';

process.stdout.write(JSON.stringify(await diagnose(locateHome(process.argv[2]))));
