// The first process of a sandbox in a container or a VM. It starts the sandbox's processes, keeps their output and exit codes,
// and carries files and connections, for whichever worker is attached.
//
// The agent uses only synchronous file calls. The others need a new thread, which it cannot get while a workload is
// at the container's limit of processes.

import { chownSync, statSync } from 'node:fs';
import { type AgentSettings, SETTINGS_VARIABLE } from './protocol/messages.js';
import { Session } from './protocol/session.js';
import { requestServer } from './requests.js';
import { Sessions } from './sessions.js';
import { acknowledgeAtOnce, pipeReader, pipeWriter } from './system/descriptors.js';
import { collectAfterTraffic } from './system/garbage.js';
import { forbidNewPrivileges, isRoot, protectAgent } from './system/privileges.js';

Session.onTraffic = collectAfterTraffic;
const settings: AgentSettings = JSON.parse(String(process.env[SETTINGS_VARIABLE]));
protectAgent();
// A container is started with the workloads' group.
if (settings.isVm) process.setgid?.(settings.uid);
else forbidNewPrivileges();
// A new volume belongs to root.
for (const folder of settings.folders)
  if (isRoot && statSync(folder).uid === 0) chownSync(folder, settings.uid, settings.uid);

const sessions = new Sessions(settings, requestServer(settings));
if (settings.listen) sessions.listen(settings.listen, acknowledgeAtOnce);
// `process.stdout` is not used, because it would block the agent while no worker reads.
else sessions.serve(pipeReader(0), pipeWriter(1));
