export const DEFAULT_TENANT = 'local';
export const DEFAULT_SUBJECT = 'local-user';
