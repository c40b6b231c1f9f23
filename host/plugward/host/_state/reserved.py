"""Names that no slot may take, so that an exported entry stays valid for OpenClaw."""

_OWN = "key session_id updated_at kind parent extensions slots slot_keys fields"

# The fields of a session entry in OpenClaw 2026.9.6, retired ones included.
_OPENCLAW = """
    __proto__ abortCutoffMessageSid abortCutoffTimestamp abortedLastRun acp acpSessionBinding
    activeWriterRunId activitySummary agentHarnessId agentRuntimeOverride agentStatus
    ambientTranscriptWatermarks archiveReason archivedAt archivedBy authProfileOverride
    authProfileOverrideCompactionCount authProfileOverrideSource autoLabel blindPrompt boardFace
    boardPresentation cacheRead cacheWrite category channel chatType claudeCliSessionId
    cliHistoryBoundary cliSessionBindings cliSessionIds clientCapabilities color communication
    compactionCheckpoints compactionCount compactionQualityDegraded completionOwnerSessionKey
    constructor contextBudgetStatus contextTokens contextTokensSource contextWindow
    conversationLink createdActor createdAt createdSurface createdVia cronRunContinuation
    cyberAccessProgram delegatedToolPolicy delivery deliveryContext deviceFolder displayName
    elevatedLevel endedAt estimatedCostUsd execAsk execCwd execHost execNode execSecurity
    fallbackNotice fallbackNoticeActiveModel fallbackNoticeReason fallbackNoticeSelectedModel
    fastMode forkSource forkedFromParent goal groupActivation groupActivationNeedsSystemIntro
    groupChannel groupId heartbeatIsolatedBaseSessionKey heartbeatTaskState
    hookExternalContentSource icon incognito inheritedGitContributorProfileIds
    inheritedToolAllow inheritedToolDeny inheritedToolPolicySource inheritedToolPolicyVersion
    initializationPending inputTokens label lastAccountId lastActivityAt lastChannel
    lastHeartbeatSentAt lastHeartbeatText lastInteractionAt lastReadAt lastRunError lastRunId
    lastSubmittedModel lastThreadId lastTo lastTtsReadLatestAt lastTtsReadLatestHash
    lifecycleRevision lifecycleRunId liveModelSwitchPending localWorkspaceHandoff
    mainRestartRecovery markedUnreadAt memoryFlush memoryFlushAt memoryFlushCompactionCount
    memoryFlushContextHash memoryFlushFailureCount memoryFlushLastFailedAt
    memoryFlushLastFailureError model modelFallback modelOverride
    modelOverrideFallbackOriginModel modelOverrideFallbackOriginProvider
    modelOverrideRouteResolution modelOverrideSource modelProvider modelSelectionLocked
    nativeRuntimeConsent observerDigest operatorSources origin outputTokens owner
    parentSessionId parentSessionKey parentSessionLifecycleRevision participantCount
    participants pendingDeliveryNotice pendingExecNotifications pendingFinalDelivery
    pendingFinalDeliveryAttemptCount pendingFinalDeliveryContext pendingFinalDeliveryCreatedAt
    pendingFinalDeliveryIntentId pendingFinalDeliveryLastAttemptAt pendingFinalDeliveryLastError
    pendingFinalDeliveryText pendingProjectGitUrl pendingTranscriptRepair pendingWorktree
    permissionMode pinnedAt pluginDebugEntries pluginExtensionSlotKeys pluginExtensions
    pluginNextTurnInjections pluginOwnerId previousSessionId priorWorkspace profileInvolvement
    projectId prototype providerOverride providerReview publicShare queueCap queueDebounceMs
    queueDrop queueMode quotaSuspension reasoningLevel repositoryWorkspaceId responseUsage
    restartRecoveryBeforeAgentReplyState restartRecoveryDeliveryContext
    restartRecoveryDeliveryMediaUrls restartRecoveryDeliveryReceiptState
    restartRecoveryDeliveryRequestFingerprint restartRecoveryDeliveryRunId
    restartRecoveryDeliverySourceRunId restartRecoveryDeliveryToolCallId
    restartRecoveryDisableMessageTool restartRecoveryForceSafeTools
    restartRecoveryHarnessCompletion restartRecoveryOperatorSource
    restartRecoveryRequesterAccountId restartRecoveryRequesterSenderId
    restartRecoveryRequesterSource restartRecoveryRuns restartRecoverySameChannelThreadRequired
    restartRecoverySourceIngress restartRecoverySourceMessageChannel
    restartRecoverySourceReplyDeliveryMode restartRecoverySuppressTextDelivery
    restartRecoveryTerminalDeliveryEvidence restartRecoveryTerminalRunIds resumeAfterRestart
    route runtimeMs sandbox sandboxMode scheduledMemoryParent sendPolicy sessionDiffBaseline
    sessionDiffBaselineCapture sessionFile sessionId sessionRoot sessionStartedAt sidebarRoot
    skillLibrarySelections skillsSnapshot snoozedAt snoozedUntil space spawnDepth spawnedBy
    spawnedBySenderIsOwner spawnedBySessionId spawnedCwd spawnedWorkspaceDir startedAt status
    subagentControlScope subagentRecovery subagentRole subject suppressErrorNotice
    swarmCollector swarmGroupId swarmOutputSchema systemPromptReport systemSent
    templateInitialization thinkingLevel toolOverrides toolUsageRankingSeed topicName
    totalTokens totalTokensFresh totalTokensVersion traceLevel transcriptByteCompactionLatch
    transcriptPath ttsAuto updatedAt usageFamilyKey usageFamilySessionIds usageReport
    verboseLevel visibility worktree
"""

# What every JavaScript object inherits.
_INHERITED = "hasOwnProperty isPrototypeOf propertyIsEnumerable toLocaleString toString valueOf"

ENTRY_FIELDS = frozenset(_OWN.split() + _OPENCLAW.split())
OBJECT_FIELDS = frozenset(_INHERITED.split())
