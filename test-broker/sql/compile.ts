import type { Properties } from '../../packages/protocol/properties';

export function compileSql(text: string): (properties: Properties) => boolean {
  throw new Error(`MockCluster does not evaluate SQL92 yet: ${text}`);
}
