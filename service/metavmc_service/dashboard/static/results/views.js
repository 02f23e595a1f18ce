// For each job kind: `headline(result)` for lists, and `view({job, result, curve})` for the job's page.

import * as fine_tune from "./fine-tune.js";
import * as match from "./match.js";
import * as meta_train from "./meta-train.js";
import * as sample from "./sample.js";
import * as study from "./study.js";

export const VIEWS = { fine_tune, match, meta_train, sample, study };
