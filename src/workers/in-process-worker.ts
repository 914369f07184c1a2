import { Worker } from '@temporalio/worker';
import type { CompiledWorkerOptions } from '@temporalio/worker/lib/worker-options';
import type { WorkflowCreator } from '@temporalio/worker/lib/workflow/interface';
import { ReusableVMWorkflowCreator } from '@temporalio/worker/lib/workflow/reusable-vm';
import { globalHandlers } from '@temporalio/worker/lib/workflow/vm-shared';
import type { WorkflowBundleWithSourceMapAndFilename } from '@temporalio/worker/lib/workflow/workflow-worker-thread/input';

/**
 * A Temporal worker that runs workflows in the SDK's usual sandbox, but on the main thread. Writ's workflows
 * only pick the next step, and the SDK's workflow thread cost more time and memory than that work.
 *
 * This uses parts of the SDK that are not its public API, so package.json pins the SDK's version.
 */
export class InProcessWorker extends Worker {
  protected static override async createWorkflowCreator(
    bundle: WorkflowBundleWithSourceMapAndFilename,
    { activities }: CompiledWorkerOptions,
  ): Promise<WorkflowCreator> {
    // With a time limit, Node starts a watchdog thread for every call into a workflow. Without one, a
    // workflow that never yields hangs the process, which its liveness probe then restarts.
    const noTimeLimit = undefined as unknown as number;
    const creator = await ReusableVMWorkflowCreator.create(bundle, noTimeLimit, new Set(activities.keys()));
    // The SDK's promise hook serves only the stack trace query, and would slow every promise of the process.
    globalHandlers.uninstall();
    globalHandlers.promiseHookInstalled = false;
    return creator;
  }
}
