export const DEFAULT_TENANT = 'local';
export const DEFAULT_SUBJECT = 'local-user';
/** `chromium-browser` comes last, because on Ubuntu it only starts a snap, which cannot run in a sandbox. */
export const CHROMIUM_NAMES = ['chromium', 'google-chrome', 'google-chrome-stable', 'chromium-browser'];
