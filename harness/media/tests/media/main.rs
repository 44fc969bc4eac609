use vlrig_media as _;
