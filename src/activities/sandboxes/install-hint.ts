import which from 'which';

const installers = [
  ['apt-get', 'install', '-y', '--no-install-recommends'],
  ['dnf', 'install', '-y'],
  ['zypper', 'install', '-y'],
  ['pacman', '-S', '--noconfirm'],
];

/** The command that installs system packages on this machine, if its package manager is known. */
export function installCommand(packages: string[]): string[] | undefined {
  return installers.find(([name = '']) => which.sync(name, { nothrow: true }))?.concat(packages);
}

/** The same, for a person to run. */
export function installLine(packages: string[]): string {
  const command = installCommand(packages);
  if (!command) return `Install ${packages.join(', ')} with your package manager`;
  return `${process.getuid?.() === 0 ? '' : 'sudo '}${command.join(' ')}`;
}
