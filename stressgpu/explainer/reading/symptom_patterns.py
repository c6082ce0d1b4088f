"""Patterns for what people write about a failure in English, such as "it works with a smaller batch".

The keys of `REMARKS` are stored in journals, so do not rename them. The patterns are in lower case.
"""

# A character that does not end a sentence.
_SENTENCE_CHARACTER = r"(?:[^.;!?#]|\.(?=\w))"
# Up to 70 characters of the same sentence.
_ANY_GAP = rf"{_SENTENCE_CHARACTER}{{0,70}}?"
# The same, but without a word that reverses the meaning, such as "not" or "but".
_GAP = rf"(?:(?!n't|\b(?:not|no|never|still|but|until|while|whereas)\b){_SENTENCE_CHARACTER}){{0,70}}?"
# Words which say that the program works, or that the problem is gone.
_WORKS = (
    r"\b(?:works?|worked|working|fine|ok|okay|stable|succeeds?|pass(?:es|ed)|normal(?:ly)?|indefinitely|"
    r"runs? (?:well|through|without|to the end|cleanly|correctly)|no (?:problem|error|issue|crash|bug)e?s?|"
    r"(?:goes|went|go) away|disappear(?:s|ed)?|fix(?:es|ed)?|cure[sd]?|solve[sd]|resolve[sd]|clear(?:s|ed)|"
    r"help(?:s|ed)|avoids?|prevents|completes|unaffected|stop(?:s|ped) (?:it|the))\b(?! nothing)"
)
_FAILS = r"\b(?:fail|crash|error|die[sd]|happen|occur|appear|hang|stall|freez|break|trigger|affect)\w*"
_GPU = r"(?:gpu|card|device)"
_MACHINE = r"(?:computer|machine|system|server|pc|host|workstation|node|desktop|laptop|box|os|o/s|rig)"
_ANOTHER = r"\b(?:another|other|different|second|identical)"
_SEVERAL = r"(?:two|three|four|both|all|several|multiple|many|[2-8])"
# The writer restarts the machine or reloads the driver.
_REBOOT = (
    rf"(?:reboot|power.?cycl|(?:re-?start|reset)\w* (?:of )?(?:the|my) {_MACHINE}|{_MACHINE} (?:is )?restart|"
    r"reload\w* (?:the )?(?:driver|nvidia.uvm|kernel module))"
)
# The machine restarts or switches off.
_POWERS_OFF = (
    r"(?:re-?start(?:s|ed|ing)|reboot(?:s|ed|ing)|resets|(?:a|cold|hard) (?:reboot|reset)|loses power|"
    r"(?:shut|power|turn|switch|cut)\w* ?(?:itself |it )?(?:down|off|out))\b"
)
_FRAMEWORK = r"(?:cudnn|(?:py)?torch|tensorflow|tf|jax)"
# Things whose size decides how much memory a program needs.
_AMOUNT = r"(?:batch|input|image|model|size|resolution|sequence|tensor|crop|volume)"


def _together(one: str, other: str) -> tuple[str, ...]:
    """Returns patterns that match both phrases in one sentence, in either order, with no negation between."""
    return f"(?:{one}){_GAP}(?:{other})", f"(?:{other}){_GAP}(?:{one})"


def _fixed_by(change: str) -> tuple[str, ...]:
    """Returns patterns for a sentence which says that the program works after this change."""
    return _together(rf"(?:{change})\w{{0,12}}\b", _WORKS)


REMARKS: dict[str, tuple[str, ...]] = {
    # The failure is intermittent.
    "intermittent": (
        r"\b(?:randomly|at random|intermittent\w*|sporadic\w*|occasional\w*|sometimes|now and then|flaky)\b",
        r"\b(?:unpredictabl[ey]|from time to time|every few|once in a while|comes back later|some runs)\b",
        r"\b(?:random|different|varying) (?:time|point|epoch|iteration|step|batch|crash|bug|place)\w*",
        r"\bafter (?:a few|several|some|many|about|\d+(?: to \d+|-\d+)?) (?:\d+ |\w+ing )?"
        r"(?:epoch|hour|minute|day|iteration|step)e?s\b",
        r"\bafter (?:a while|hours|days|some time)\b|\b(?:one|1) (?:run|time)s? in \w+",
    ),
    # The error differs from one failure to the next.
    "errors-vary": (
        rf"\b(?:errors?|messages?|crash(?:es)?|failures?){_GAP}\b(?:differs?|different|var(?:y|ies)|changes?)"
        r" (?:from|between|each|every)(?: \w+){0,3}",
        r"\b(?:different|various|varying|assorted|random|changing) (?:cuda )?error(?:s| messages)\b",
        r"\ba different error (?:each|every)|\berrors? var(?:y|ies)\b",
    ),
    # The failure happens every time.
    "repeatable": (
        r"\b(?:every ?(?:single )?time|deterministically|reproducibl[ey]|consistently)\b",
        rf"\balways {_FAILS}|\bthe same (?:step|iteration|batch|sample|place|point)\b",
    ),
    # Only certain shapes or settings fail.
    "one-shape": (
        r"\b(?:particular|specific|certain|some|one|this|these) (?:input |batch |tensor |kernel |image )?"
        r"(?:shape|size|dimension|length|resolution|channel count|configuration)s?\b",
        *_fixed_by(r"\b(?:other|different|nearby) (?:input |batch |kernel )?(?:shape|size|length|dimension)"),
        rf"\bonly{_GAP}\b(?:with|when|for) (?:a |the )?(?:dilat|group|stride|depthwise|padding)\w*",
    ),
    # A smaller batch or input works, or a larger one fails.
    "smaller-works": (
        *_fixed_by(rf"\b(?:small|reduc|lower|decreas|halv|shorter|fewer)\w* (?:the |my )?{_AMOUNT}"),
        rf"\bbatch(?:.?size)?(?: of| ?=)? ?\d+{_GAP}{_WORKS}",
        *_together(rf"\b(?:large|big|long|increas|rais)\w* (?:the |my )?(?!model){_AMOUNT}\w*", _FAILS),
    ),
    # The writer mentions the limit of 32-bit integers.
    "over-int32": (
        r"\b2 ?\^ ?3[12]\b|\b214748364[78]\b|\b(?:2|two) billion\b|\bint32 overflow",
        r"\b(?:fit in(?:to)?|exceeds?|overflow\w*) (?:an? )?(?:int32|32.bit)",
    ),
    # The failure also happens on other machines or GPUs.
    "elsewhere-too": (
        rf"\b(?:{_SEVERAL}|other|another|different) (?:\w+ )?{_MACHINE}s?{_ANY_GAP}"
        r"\b(?:alike|same|too|as well)\b",
        rf"\b(?:same|also|reproduc\w+|happens|fails){_GAP}\bon (?:{_SEVERAL}|other|another|different) "
        rf"(?:different )?(?:{_MACHINE}|{_GPU})s?\b(?!{_GAP}{_WORKS})",
    ),
    # Only one GPU fails.
    "one-card": (
        *_fixed_by(rf"{_ANOTHER} (?:\w+ )?(?:gpu|card)"),
        rf"\b(?:only|always) (?:{_FAILS} )?on (?:(?:one|the same|that|this) (?:\w+ ){{0,3}}?{_GPU}s?\b|"
        r"(?:gpu|cuda:|device) ?\d)",
        rf"\b(?:one of (?:\w+ ){{1,3}}{_GPU}s|(?:only one|the same|one particular) {_GPU}){_GAP}{_FAILS}",
    ),
    # The failure moves with the GPU, or stops when the GPU is replaced.
    "follows-the-card": (
        r"\b(?:follow(?:s|ed)|move[sd] with) (?:the|that) (?:card|gpu)\b",
        *_fixed_by(r"\b(?:replac\w+|rma'?\w*) (?:the|my) (?:gpu|card)"),
    ),
    # The failure continues after the GPU is replaced.
    "not-the-card": (
        rf"\b(?:swap|exchang|replac|chang)\w* (?:the )?(?:gpu|card)s?{_ANY_GAP}"
        r"(?:no difference|(?:not|n't) help|changed nothing)",
        r"\b(?:stays|stayed|remains) (?:with|in) the (?:same )?slot",
    ),
    # Another machine works.
    "one-machine": _fixed_by(rf"{_ANOTHER} {_MACHINE}"),
    # The failure happens only when several GPUs are in use.
    "many-gpus": (
        rf"\b(?:with|on|using|when) {_SEVERAL} (?:\w+ )?(?:gpu|card)s{_GAP}{_FAILS}",
        rf"\bonly{_GAP}\b{_SEVERAL} (?:\w+ )?(?:gpu|card)s (?:are|run|work)",
        *_fixed_by(r"\b(?:a single|only one|just one|fewer|each) (?:gpu|card)"),
    ),
    # Another version of cuDNN or of the framework works.
    "other-version-works": (
        *_fixed_by(r"\b(?:downgrad|roll\w* back|revert)\w*\b(?![a-z ]{1,20}driver)"),
        *_fixed_by(rf"\b(?:older|previous|earlier|newer) (?:version|release|{_FRAMEWORK})"),
        rf"\b(?:work(?:s|ed)|fine){_GAP}\b(?:with|on|in|under) {_FRAMEWORK} ?v?\d[\d.]*",
        rf"\b{_FRAMEWORK} ?v?\d[\d.]* (?:is |was )?(?:works|worked|fine|unaffected)",
        r"\bregression (?:in|from|since)\b|\bcudnn [\d.]+ (?:or|and) (?:newer|later)",
        rf"\b(?:after|since) (?:upgrading|updating|moving) (?:to |from )?{_FRAMEWORK}",
    ),
    "other-driver-works": _fixed_by(r"\b(?:older|previous|earlier|newer|downgrad\w+) (?:\w+ ){0,2}driver"),
    # The program works with cuDNN, or its benchmark mode, turned off.
    "without-cudnn": (
        *_fixed_by(r"cudnn\.(?:enabled|benchmark) ?= ?false|\b(?:disabl\w+|without|turn\w* off) cudnn"),
        *_fixed_by(r"\bcudnn (?:is )?(?:disabled|(?:\w+ed )?off)|cudnn\.deterministic ?= ?true"),
        rf"\bonly{_GAP}\bwith (?:cudnn\.)?(?:benchmark|cudnn (?:on|enabled))",
    ),
    # Only one data type or layout fails.
    "one-precision": (
        *_fixed_by(r"\b(?:fp32|float32|full precision)\b|\b(?:without|disabl\w+) (?:amp|autocast)"),
        r"\bonly (?:\w+ )?(?:in|with) (?:b?f(?:p|loat)?16|half|amp|mixed precision|channels.last)",
    ),
    # Other GPU programs work.
    "other-work-runs": _fixed_by(r"\bother (?:cuda |gpu )?(?:model|program|framework|script|application)"),
    # Other GPU programs fail too, or the display shows artefacts.
    "other-work-fails": (
        *_together(r"\b(?:games?|gpu.?burn|furmark|occt|cuda samples|3dmark|stress tests?)\b", _FAILS),
        rf"\bother (?:cuda |gpu )(?:program|application|workload)s{_GAP}{_FAILS}",
        r"\b(?:screen|visual|graphical|display) (?:art[ie]facts|glitch\w*|corruption)",
    ),
    "gpu-memory-test-fails": _together(
        r"\b(?:cuda_memtest|memtestg80|memtest_vulkan|(?:vram|gpu memory) test)\b", r"\b(?:errors|fail\w*)"
    ),
    # A CPU or RAM test fails, or programs that do not use the GPU crash.
    "host-unsound": (
        *_together(r"\b(?:memtest(?:86\+?)?|memtester|prime95|mprime|stress-ng)\b", r"\b(?:errors|fail\w*)"),
        *_together(
            r"\b(?:browser|firefox|chrome|(?:unrelated|other) (?:program|application)s)\b",
            r"\b(?:crash|segfault)\w*",
        ),
        rf"\b(?:also (?:crash|segfault)|(?:crash|segfault)\w* even)\w*{_GAP}(?:on the cpu|without \w+ gpu)",
    ),
    # The RAM uses an overclocking profile.
    "fast-ram": (r"\b(?:xmp|expo|docp)\b",),
    # A reboot fixes the failure.
    "reboot-cures": (
        *_fixed_by(_REBOOT),
        rf"\b(?:until|unless|only|requires?|needs?|must|ha(?:ve|s|d) to){_GAP}{_REBOOT}\w{{0,4}}",
    ),
    # The GPU is unusable after the failure.
    "gpu-stays-dead": (
        r"\b(?:nothing|no (?:other )?(?:program|process)) can use the gpu",
        r"\bnvidia-smi (?:\w+ )?(?:hangs|freezes|stops responding)",
        rf"\b{_GPU} (?:\w+ )?un(?:usable|responsive)",
    ),
    # The GPU disappears from the system.
    "gpu-vanishes": (
        r"\b(?:gpu|card)s? (?:\w+ ){0,2}?(?:vanish|disappear|drop\w* (?:off|out)|missing from|"
        r"no longer (?:listed|detected|visible|shows))\w*",
        r"\b(?:fell|falls|falling) off the bus|\bnvidia-smi no longer (?:lists|shows|sees)",
    ),
    # The writer describes a message of the driver, and does not paste it.
    "told-lost": (r"fallen off the bus|gpu is lost|unable to determine the device handle",),
    "told-ecc": (r"(?:uncorrectable|double.bit) ecc errors?\b(?! ?:? ?0)",),
    "told-link": (r"uncorrectable nvlink error",),
    "told-driver-halves": (r"driver/library version mismatch",),
    # nvidia-smi still works.
    "smi-normal": (rf"\bnvidia-smi{_ANY_GAP}\b(?:normal|fine|works|still (?:lists|shows|sees))\b",),
    # The failure started after the machine was suspended.
    "suspended": (
        r"\b(?:after|from|since|been|was)(?: \w+){0,4} "
        r"(?:suspend|a?sleep\b|slept|hibernat|standby|w[ao]k[ei])\w*",
        r"\bsuspend(?: and |/)resume|\bclosing the lid",
    ),
    # The failure started after an update of the driver or the kernel.
    "driver-changed": (
        r"\b(?:after|since)(?: \w+){0,3} (?:(?:updat|upgrad)\w+(?: \w+){0,2} (?:driver|kernel)|"
        r"(?:driver|kernel|system|apt|unattended).(?:update|upgrade))\w*",
        r"\bdriver (?:was|had been|has been) (?:\w+ )?(?:updated|upgraded)",
    ),
    # The machine restarts or switches off by itself.
    "machine-restarts": (
        # A restart that the writer requested does not count.
        rf"(?<!after the )(?<!until the )\b{_MACHINE} "
        r"(?:(?!(?:is|was|be|been|i|to|after|then|needs?|requires?|gets|with|until)\b)\w+ ){0,5}?"
        rf"(?!shutting){_POWERS_OFF}(?!{_GAP}{_WORKS})",
        rf"\b{_MACHINE} (?:is|keeps) (?:\w+ly )?(?:rebooting|restarting|shutting down)",
        rf"\b(?:crash\w*|dies|freezes) and (?:then )?{_POWERS_OFF}",
        rf"\b(?:reboots|restarts|shuts down|crashes) (?:the|my) (?:whole |entire )?{_MACHINE}\b",
        r"\b(?:restart|reboot)\w* (?:by itself|itself|on its own|spontaneously)",
        r"\b(?:sudden|spontaneous|unexpected|random)\w* (?:reboot|shut ?down|power.?(?:off|loss))\w*",
    ),
    # The whole machine freezes or crashes.
    "machine-freezes": (
        rf"\b{_MACHINE} (?:\w+ ){{0,2}}?(?:crash(?:es|ed|ing)|freezes|froze|lock(?:s|ed) up|hangs)\b",
        rf"\b(?:freezes|hangs|locks up) (?:the|my) (?:whole |entire )?{_MACHINE}\b",
        r"\b(?:blue screen|bsod|kernel panic|hard (?:lock|freeze))",
    ),
    # The program hangs.
    "stalls": (r"\b(?:hangs|hanging|hung|stalls|stalled|freezes|deadlocked|(?:gets|got) stuck)\b",),
    "wrong-results": (
        r"\b(?:wrong|incorrect|different|inconsistent|garbage|corrupt\w*) (?:output|result|gradient)s?\b",
        r"\b(?:output|result|gradient)s? (?:\w+ ){0,2}?(?:differs?|wrong|incorrect|garbage|disagree)\b",
        r"\b(?:output|result)s? do(?:es)?(?: not|n't) match",
    ),
    "not-a-number": (
        r"\b(?:become|became|give|return|produce|get|contain|turn|is|are|to|loss:?|with)s? -?nans?\b",
        r"\bnans? (?:loss|output|value|appear)\w*",
    ),
    # The GPU is hot, or its cooling does not work.
    "hot": (
        r"\b(?:overheat\w*|(?:very|too|really|gets|runs) hot|thermal throttl\w+|passively cooled)",
        r"\bfans? (?:stop|fail|(?:is |are )?dead|(?:do|does|is|are)(?: not|n't) (?:spin|turn))\w*",
        r"\b(?:warm(?:s|ed) up|heats up|no (?:fan|airflow))\b",
    ),
    # Better cooling fixes the failure.
    "cooling-cures": _fixed_by(r"\b(?:cool(?:ing|s|ed) |open\w* the case|fan speed|thermal paste|airflow)"),
    # A lower power limit or another power supply fixes the failure.
    "less-power-cures": (
        *_fixed_by(r"\bpower.?(?:limit|cap)|nvidia-smi (?:-i \d )?-(?:pl|lgc)|\blimit\w* the power"),
        *_fixed_by(r"\b(?:new|stronger|bigger|larger|another|replac\w+ the) (?:psu|power supply)"),
    ),
    # The writer mentions the power supply.
    "supply": (r"\b(?:psu|power supply|daisy.?chain\w*)\b",),
    "under-load": (r"\b(?:under|at|during) (?:full|heavy|high|peak|sustained) (?:gpu )?load\b",),
    # The clocks or the voltage were changed, or lower clocks fix the failure.
    "overclocked": (
        r"\b(?:overclock(?:ed)?|undervolt(?:ed)?|factory oc)\b",
        *_fixed_by(r"\b(?:underclock|downclock)"),
        r"\b(?:lower|reduc)\w* the (?:[\w-]+ ){0,4}clock",
    ),
    # The GPU is on a riser or an external link, or reseating it fixes the failure.
    "riser": (
        r"\b(?:risers?|egpu|thunderbolt|pcie (?:extender|extension|splitter|switch))\b",
        *_fixed_by(rf"\breseat|{_ANOTHER} (?:pcie )?slot"),
    ),
    # The GPU also drives a display.
    "display": (
        r"\b(?:drives?|driving|attached to|connected to|runs?|used for) (?:(?:a|the|my) )?"
        r"(?:display|monitor|screen|desktop)s?\b",
        r"\b(?:screen|display|desktop) (?:\w+ )?(?:flickers|blinks|goes (?:black|blank)|freezes)",
        r"\btdr(?:delay)?\b|\b(?:monitor|display) (?:is )?(?:attached|connected|plugged)(?! ?: )",
        # `nvidia-smi -q` says "Display Attached: Yes" even for an H100, so this uses another field.
        r"\bdisplay active ?: enabled",
    ),
    # Other processes or models use the same GPU, or its memory is full.
    "shared-gpu": (
        rf"\b(?:another|other|second|{_SEVERAL}) (?:\w+ )?(?:process|job|user|notebook|instance|worker|"
        rf"session|program|training|script)(?:e?s)?\b{_GAP}\b(?:same gpu|one gpu|at once|at the same time|"
        r"running|holds?|holding|using the gpu|open)\b",
        r"\b(?:two|several|multiple|both) (?:\w+ )?models\b|\bshared (?:gpu|server|with)",
        r"\bshar(?:ing|es?) (?:the|a|one) (?:gpu|card)",
        *_fixed_by(r"\b(?:on its own|alone|by itself)"),
        r"\b(?:memory|vram) (?:usage )?(?:is |was )?(?:almost |nearly )?(?:full|exhausted|used up)\b",
    ),
    # The program works if the framework does not reserve all GPU memory at the start.
    "growth-cures": _fixed_by(r"allow_growth|memory.growth|memory_fraction|mem_fraction|_preallocate"),
    # The program uses several processes.
    "forks": (
        r"\b(?:multiprocess(?:ing)?|gunicorn|celery|uwsgi|prefork|forked|forks|forking|os\.fork|fork\(\))",
        r"\b(?:worker|child) process|\bprocess pool|\bprocesspool",
        *_fixed_by(r"\bnum_workers ?= ?0|\b(?:main|single|parent) process"),
    ),
    # The program waits for a long time at the start, as it does during JIT compilation.
    "slow-start": (
        rf"\b(?:nothing happens|hangs|stuck|takes|waits?|pauses?|stalls){_GAP}"
        rf"\b(?:minutes|hour|long time){_ANY_GAP}\b(?:then|before|first|start)",
        r"\b(?:very|extremely) slow (?:to )?start",
    ),
    # The writer mentions the JIT cache, or the program works for another user.
    "cache": (
        r"[~/]\.nv\b|\bcomputecache\b",
        *_fixed_by(r"\b(?:with sudo|as root|(?:another|a different|other) (?:user|account))"),
    ),
    "disk-full": (r"\b(?:disk|home \w+|quota) (?:is |was )?(?:full|exceeded)|no space left on device",),
    # The program has custom kernels, data or labels.
    "own-code": (
        r"\b(?:custom|own) (?:cuda |c\+\+ )?(?:kernel|extension|op|operator|layer|data ?set|data|labels)s?\b",
        r"\b(?:number of classes|num_classes|vocab\w* size)\b",
    ),
    "new-install": (r"\b(?:fresh|new|clean) (?:\w+ )?(?:install|installation|environment|env|venv)\b",),
}  # fmt: skip
