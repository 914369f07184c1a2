/** The styles that OpenAPI allows in each location. The first one is the default. */
export const STYLES = {
  path: ['simple', 'label', 'matrix'],
  query: ['form', 'spaceDelimited', 'pipeDelimited', 'deepObject'],
  header: ['simple'],
  cookie: ['form'],
} as const;

export type Location = keyof typeof STYLES;
export type Style = (typeof STYLES)[Location][number];

/** How a value is written. A plan leaves out each field that has OpenAPI's default. */
export type Serialization = {
  style?: Style;
  explode?: boolean;
  /** Whether the value is sent as JSON text. */
  json?: true;
};

export type ParameterPlan = Serialization & {
  name: string;
  in: Location;
  /** The tool's argument, where it is not `name` because that was taken. */
  argument?: string;
  allowReserved?: true;
};

export type BodyPlan = {
  /** `raw` is text or `{ base64 }`, which is sent unchanged. */
  kind: 'json' | 'form' | 'raw';
  contentType: string;
  /** For a form: the fields whose style the document states. */
  encoding?: Record<string, Serialization>;
};

/** How the request of an operation is built. It is stored with the tool's pin, and is part of its hash. */
export type RequestPlan = {
  version: 1;
  method: string;
  /** The path template, with the server's base path. */
  path: string;
  /** A query that the document wrote into the path, already encoded. */
  fixedQuery?: string;
  parameters: ParameterPlan[];
  body?: BodyPlan;
  accept?: string;
  /** The query and cookie names that carry credentials, which no argument may set. */
  credentials?: string[];
};

/** The argument that holds the request body. */
export const BODY = 'body';

/** Matches a `{name}` in a path or a server's URL. */
export const TEMPLATE_VARIABLE = /\{([^{}]+)\}/g;
