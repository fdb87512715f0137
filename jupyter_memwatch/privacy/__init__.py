"""The one place that decides what text may leave the kernel. docs/storage.md states the rules.

Journals and reports pass through `hide_record`, and all that we print through `hide`.
"""

from jupyter_memwatch.privacy.mask import Mask

_mask = Mask()  # one for the process, which never forgets: a deleted cell stays in the record

learn, learn_key, learn_label = _mask.learn, _mask.learn_key, _mask.learn_label
learn_example = _mask.learn_example
hide, hide_record, hide_users_text = _mask.hide, _mask.hide_record, _mask.hide_users_text
