export const DEFAULT_TENANT = 'local';
export const DEFAULT_SUBJECT = 'local-user';
export const CHROMIUM_NAMES = ['chromium', 'chromium-browser', 'google-chrome', 'google-chrome-stable'];
