const SYSTEM_PATHS = [
  ...['/usr', '/bin', '/sbin', '/lib', '/lib64', '/etc/alternatives', '/etc/fonts', '/etc/java-17-openjdk'],
  ...['/etc/ld.so.cache', '/etc/mime.types', '/etc/os-release', '/etc/protocols', '/etc/python3'],
  ...['/etc/python3.11', '/etc/services', '/etc/terminfo', '/etc/ssl/certs', '/etc/ssl/openssl.cnf'],
  ...['/etc/ca-certificates', '/etc/maven/m2.conf', '/etc/maven/logging'],
];
const WRITABLE_PATHS = ['/workspace', '/home/writ', '/tmp', '/run', '/dev/shm'];

const manifest = {
  provider: 'bubblewrap',
  providerVersion: '0.12.0',
  isolation: 'namespaces',
  os: 'Debian GNU/Linux 12 (bookworm)',
  architecture: 'x64',
  kernel: '6.',
  tools: { node: '20.', python3: '3.11.', rustc: '1.', java: '17.0.', git: '2.' },
  mounts: [
    ...SYSTEM_PATHS.map((path) => ({ path, writable: false })),
    ...WRITABLE_PATHS.map((path) => ({ path, writable: true })),
  ],
  network: 'none',
  limits: {
    cpu: { value: 1, enforcedBy: 'cgroup-v1' },
    memoryMb: { value: 1024, enforcedBy: 'cgroup-v1' },
    pids: { value: 256, enforcedBy: 'cgroup-v1' },
    diskMb: { value: 2048, enforcedBy: 'filesystem' },
    outputMb: { value: 4096, enforcedBy: 'rlimit' },
  },
  variables: [],
  networkPolicy: '',
};

const receipt = [
  '{"payloadType":"application/vnd.in-toto+json","signatures":[{"keyid":"","sig":"=="}]}\n',
  '{"_type":"https://in-toto.io/Statement/v1","subject":[{"name":"request","digest":{"sha256":""}}],',
  '"predicateType":"urn:writ:receipt:v1","predicate":{"installation":"","operationId":"","runId":"",',
  '"actionType":"shell","identity":{"tenant":"local","subject":"local-user"},',
  '"ticket":{"iss":"urn:writ::policy","sub":"local-user","jti":"","iat":1,"exp":1,"tenant":"local",',
  '"fingerprint":"","targets":["sandbox"],"scopes":["sandbox:exec"],"risk":"low","policyVersion":""},',
  `"host":"","manifest":${JSON.stringify(manifest)},"preconditions":[],"evidence":[],`,
  '"createdAt":"20Z","startedAt":"20Z","finishedAt":"20Z","outcome":{"status":"completed","effect":"applied",',
  '"effectBasis":"reported","summary":" exited 0 after 0.0 s","resultSha256":""}}}',
];

const auditEntries = [
  '{"actor":{"role":"owner","tokenId":""},"at":"20Z","details":{"actionType":"shell",',
  '"identity":{"subject":"local-user","tenant":"local"},"runId":"","ticket":{"exp":1,"fingerprint":"",',
  '"iat":1,"iss":"urn:writ::policy","jti":"","policyVersion":"","risk":"low","scopes":["sandbox:exec"],',
  '"sub":"local-user","targets":["sandbox"],"tenant":"local"}},"event":"ticket.issued","operationId":"',
  '"event":"operation.admitted","operationId":"',
  'Z","details":{"effect":"applied","effectBasis":"reported","receiptSha256":"","status":"completed"},',
  '"event":"operation.finished","operationId":"","previous":"","sequence":1,"tenant":"local","version":1}',
];

/**
 * The text that stored documents usually share, as zlib's preset dictionary. It is part of the ledger's format:
 * never edit it, or no stored document can be read. It need not match the documents that Writ makes today.
 */
export const DICTIONARY = [...receipt, ...auditEntries].join('');
