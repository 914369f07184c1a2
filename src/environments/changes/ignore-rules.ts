import ignore from 'ignore';
import { limits } from '../../shared/limits.js';
import { offload } from '../../shared/threads/offload.js';

/** The text of a .gitignore file, and its folder: empty for the workspace, and else ending with a slash. */
export interface IgnoreFile {
  folder: string;
  text: string;
}

/** Rewrites a folder's patterns so that they mean the same at the top of the workspace. */
function patternsOf({ folder, text }: IgnoreFile): string[] {
  const prefix = `/${folder.replace(/[\\*?[\]]/g, '\\$&')}`;
  return text
    .split(/\r?\n/)
    .filter((line) => line.trim() !== '' && !line.startsWith('#'))
    .map((line) => {
      if (!folder) return line;
      const negation = line.startsWith('!') ? '!' : '';
      const pattern = line.slice(negation.length);
      const isAnchored = pattern.trimEnd().slice(0, -1).includes('/');
      return negation + prefix + (isAnchored ? pattern.replace(/^\//, '') : `**/${pattern}`);
    });
}

/** Whether each path is ignored. A folder's path ends with a slash. Later files override earlier ones. */
function matchIgnored(files: IgnoreFile[], paths: string[]): boolean[] {
  const rules = ignore({ ignorecase: false, allowRelativePaths: true }).add(files.flatMap(patternsOf));
  return paths.map((path) => rules.ignores(path));
}

export const matchIgnoredWithinTime = offload(matchIgnored, {
  moduleUrl: import.meta.url,
  timeoutMs: limits.globMs,
  overLimit: { code: 'artifact_limit', subject: 'matching .gitignore', advice: 'Use simpler patterns' },
  isLarge: ([, paths]) => paths.length > 5000,
});
