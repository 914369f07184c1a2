/** What an action did to the world. */
export type Effect = 'none' | 'applied' | 'partial' | 'unknown';
