/** An IPv4 address and a port inside a sandbox. */
export interface Endpoint {
  address: string;
  port: number;
}

export const LOCALHOST = '127.0.0.1';
/** The start of each address that a DNS answer may give. A provider uses the rest of 127.128.0.0/9 itself. */
export const NAME_ADDRESS_PREFIX = '127.128';
/** Where a sandbox's resolver sends its queries. */
export const NAME_SERVER = `${NAME_ADDRESS_PREFIX}.0.53`;
export const DNS_PORT = 53;

export const isSameEndpoint = (one: Endpoint, other: Endpoint): boolean =>
  one.address === other.address && one.port === other.port;

export const isLoopback = ({ address }: Endpoint): boolean => address.startsWith('127.');
