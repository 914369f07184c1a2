// Checks an agent's claim of success against the files in the workspace. Run it with: node fix.js
import { connect } from 'writ/local';

const writ = await connect();
const env = await writ.createEnvironment({ workspace: { files: { 'answer.txt': '41' } } });
try {
  const { status } = await env.run('printf 42 > answer.txt && echo fixed', {
    onOutput: (text) => process.stdout.write(text),
    expectedEvidence: [
      {
        probe: { actionType: 'files', actionPayload: { op: 'read', path: 'answer.txt' } },
        expect: { '$.text': '42' },
      },
    ],
  });
  console.log(status);
} finally {
  await env.close();
}
