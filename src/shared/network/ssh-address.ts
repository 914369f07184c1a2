export interface SshAddress {
  user: string;
  /** `host:port`, with brackets around an IPv6 address. */
  authority: string;
}

export interface HostKey {
  type: string;
  base64: string;
}

/** Parses `user@host`, with an optional port and an optional `ssh://`. */
export function parseSshAddress(text: string): SshAddress {
  const [, user, host, port = '22'] =
    /^(?:ssh:\/\/)?([^\s:/]+)@(\[[^\]]+\]|[^\s:/@?#]+)(?::(\d+))?\/?$/.exec(text.trim()) ?? [];
  if (!user || !URL.canParse(`http://${host}:${port}`))
    throw new Error('must be user@host, or user@host:port');
  return { user, authority: `${host}:${port}` };
}

/** Parses a key as it appears in a `.pub` file, or in a line of known_hosts or ssh-keyscan. */
export function parseHostKey(text: string): HostKey {
  const found = Array.from(text.matchAll(/(?:^|\s)(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+([\w+/]+=*)/g));
  const [, type = '', base64 = ''] = found[0] ?? [];
  if (found.length !== 1 || !Buffer.from(base64, 'base64').includes(type)) {
    throw new Error(
      'must be one public key, such as "ssh-ed25519 AAAA...": see `ssh-keyscan -t ed25519 HOST`',
    );
  }
  return { type, base64 };
}
