import { type CommonOptions, connect } from '../connect.js';
import { openBrowser } from '../open-browser.js';
import { printLines } from '../print.js';

/** Without `gateway.url`, a gateway knows only its loopback address. WRIT_URL is then the better one. */
function reachable(link: string): string {
  const { hostname, pathname, hash } = new URL(link);
  const { WRIT_URL } = process.env;
  return WRIT_URL && ['127.0.0.1', '[::1]'].includes(hostname)
    ? new URL(pathname + hash, WRIT_URL).href
    : link;
}

export async function openConsole(
  options: CommonOptions & { open: boolean; approver?: string },
): Promise<void> {
  const { approver } = options;
  const client = await connect(options, { startIfDown: true });
  const { url, expiresAt, tokenId } = await client.admin.createConsoleLink(approver);
  const link = reachable(url);
  await printLines([link]);
  const note = approver
    ? `Send this link to ${approver}. It logs in once, until ${expiresAt}. \`writ token revoke ${tokenId}\` ends that access.`
    : `This link logs in once, until ${expiresAt}.`;
  await printLines([note], 'stderr');
  // Opening a link for someone else would use it up.
  if (options.open && !approver) openBrowser(link);
}
