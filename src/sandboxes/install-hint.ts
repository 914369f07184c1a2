import which from 'which';

const installers: [manager: string, ...options: string[]][] = [
  ['apt-get', 'install', '-y', '--no-install-recommends'],
  ['dnf', 'install', '-y'],
  ['zypper', 'install', '-y'],
  ['pacman', '-S', '--noconfirm'],
];

/** Package names that differ from Debian's. dnf is given the path of `script`, whose package varies by release. */
const otherNames: Record<string, Record<string, string>> = {
  dnf: { bsdutils: '/usr/bin/script', xvfb: 'xorg-x11-server-Xvfb' },
  zypper: { bsdutils: 'util-linux', xvfb: 'xorg-x11-server-Xvfb' },
  pacman: { bsdutils: 'util-linux', xvfb: 'xorg-server-xvfb' },
};

/**
 * The command that installs these Debian packages or their equivalents, if this machine's package manager is
 * known.
 */
export function installCommand(packages: string[]): string[] | undefined {
  const [manager, ...options] = installers.find(([name]) => which.sync(name, { nothrow: true })) ?? [];
  if (!manager) return undefined;
  return [manager, ...options, ...new Set(packages.map((name) => otherNames[manager]?.[name] ?? name))];
}

/** The install command as a line for a person to run. */
export function installLine(packages: string[]): string {
  const command = installCommand(packages);
  if (!command) return `Install ${packages.join(', ')} with your package manager`;
  return `${process.getuid?.() === 0 ? '' : 'sudo '}${command.join(' ')}`;
}
