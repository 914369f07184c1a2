import { proxyActivities } from '@temporalio/workflow';

/** Temporal requires a timeout. The retry policy is its default. */
export const plain = (order) => proxyActivities({ startToCloseTimeout: order.timeoutMs }).write(order);
